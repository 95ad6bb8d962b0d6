// Below compute capability 8.0, dfdx defines two functions that the toolkit already has. This renames dfdx's.
#include <cuda_fp16.h>
#define __hmax_nan dfdx_hmax_nan
#define __hmin_nan dfdx_hmin_nan
