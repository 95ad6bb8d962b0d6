//! Small ONNX files in the styles of the exporters.

use cnn_tui::formats::onnx::proto::{self, Attribute, Dimension, Node, Tensor, ValueInfo, element};
use prost::Message;

/// Irregular values from -1 to 1, the same on every machine.
pub fn wave(len: usize, phase: usize) -> Vec<f32> {
    (0..len).map(|at| (((at + 3 * phase) * (at + 7) * 37 + 11 * phase) % 101) as f32 / 50.0 - 1.0).collect()
}

pub fn npy(dims: &[usize], dtype: &str, data: &[u8]) -> Vec<u8> {
    let shape: String = dims.iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{:<117}\n", format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape})}}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

pub fn floats_npy(dims: &[usize]) -> Vec<u8> {
    npy(dims, "<f4", bytemuck::cast_slice(&wave(dims.iter().product(), 0)))
}

pub fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute::of_ints(name, values)
}

pub fn int(name: &str, value: usize) -> Attribute {
    Attribute::of_int(name, value)
}

#[derive(Clone)]
pub struct Sketch {
    pub graph: proto::Graph,
    pub opset: i64,
    pub producer: &'static str,
}

/// A size of 0 is dynamic.
pub fn declared(name: &str, dims: &[i64]) -> ValueInfo {
    let dim = dims.iter().map(|&value| Dimension { value, symbol: if value == 0 { "n" } else { "" }.into() }).collect();
    let tensor = proto::TensorType { element: element::F32, shape: (!dims.is_empty()).then_some(proto::Shape { dim }) };
    ValueInfo { name: name.into(), kind: Some(proto::Type { tensor: Some(tensor) }) }
}

impl Sketch {
    /// The input is `x`.
    pub fn new(opset: i64, input: &[i64]) -> Self {
        Self {
            graph: proto::Graph { name: "g".into(), input: vec![declared("x", input)], ..Default::default() },
            opset,
            producer: "",
        }
    }

    fn tensor(&mut self, name: &str, data_type: i32, dims: &[i64], bytes: &[u8]) {
        let (name, dims, raw_data) = (name.into(), dims.into(), bytes.to_vec().into());
        self.graph.initializer.push(Tensor { name, data_type, dims, raw_data, ..Tensor::default() });
    }

    pub fn floats(&mut self, name: &str, dims: &[i64], values: &[f32]) -> &mut Self {
        self.tensor(name, element::F32, dims, bytemuck::cast_slice(values));
        self
    }

    pub fn weights(&mut self, name: &str, dims: &[i64]) -> &mut Self {
        let (fan_in, phase) = (dims[1..].iter().product::<i64>() as f32, self.graph.initializer.len() + 1);
        let values: Vec<f32> =
            wave(dims.iter().product::<i64>() as usize, phase).iter().map(|x| x / fan_in.sqrt()).collect();
        self.floats(name, dims, &values)
    }

    pub fn ints(&mut self, name: &str, values: &[i64]) -> &mut Self {
        self.tensor(name, element::I64, &[values.len() as i64], bytemuck::cast_slice(values));
        self
    }

    /// `line` is `outputs = Op inputs`, and then maybe `@ name`.
    pub fn node(&mut self, line: &str, attributes: &[Attribute]) -> &mut Self {
        let (line, name) = line.split_once(" @ ").unwrap_or((line, ""));
        let (outputs, call) = line.split_once(" = ").unwrap();
        let [output, mut input] = [outputs, call].map(|words| words.split(' ').map(String::from).collect::<Vec<_>>());
        let (op_type, name, attribute) = (input.remove(0), name.into(), attributes.into());
        self.graph.node.push(Node { op_type, name, input, output, attribute, ..Node::default() });
        self
    }

    pub fn outputs(&mut self, names: &[&str]) -> Self {
        self.graph.output = names.iter().map(|name| declared(name, &[])).collect();
        self.clone()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let opset_import = vec![proto::Opset { domain: String::new(), version: self.opset }];
        let producer_name = self.producer.to_owned();
        proto::Model {
            ir_version: 7,
            graph: Some(self.graph.clone()),
            opset_import,
            producer_name,
            ..Default::default()
        }
        .encode_to_vec()
    }
}

/// As TorchScript writes a residual block with a gate, then a split, a shuffle and shape arithmetic.
pub fn torchscript(input: &[i64]) -> Sketch {
    let same = [ints("pads", &[1; 4])];
    (Sketch::new(13, input).weights("onnx::Conv_1", &[4, 3, 3, 3]).weights("onnx::Conv_2", &[4]))
        .node("a = Conv x onnx::Conv_1 onnx::Conv_2 @ /stem/Conv", &same)
        .node("b = Sigmoid a @ /act/Sigmoid", &[])
        .node("c = Mul a b @ /act/Mul", &[])
        .weights("w1", &[6, 4, 1, 1])
        .node("skip = Conv c w1 @ /stage/stage.0/downsample/downsample.0/Conv", &[])
        .weights("w2", &[6, 4, 3, 3])
        .weights("b2", &[6])
        .node("d = Conv c w2 b2 @ /stage/stage.0/conv1/Conv", &same)
        .node("e = GlobalAveragePool d @ /stage/stage.0/se/pool/GlobalAveragePool", &[])
        .weights("w3", &[6, 6, 1, 1])
        .node("f = Conv e w3 @ /stage/stage.0/se/fc/Conv", &[])
        .node("g = Sigmoid f @ /stage/stage.0/se/Sigmoid", &[])
        .node("h = Mul g d @ /stage/stage.0/se/Mul", &[])
        .node("i = Add skip h @ /stage/stage.0/Add", &[])
        .node("j k = Split i @ /mix/Split", &[int("axis", 1)])
        .node("l = Relu k @ /mix/relu/Relu", &[])
        .node("m = Concat j l @ /mix/Concat", &[int("axis", 1)])
        .node("shape = Shape m", &[])
        .ints("two", &[2])
        .ints("end", &[i64::MAX])
        .ints("groups", &[-1, 2, 3])
        .node("size = Slice shape two end", &[])
        .node("grouped = Concat groups size", &[int("axis", 0)])
        .node("n = Reshape m grouped @ /mix/Reshape", &[])
        .node("o = Transpose n @ /mix/Transpose", &[ints("perm", &[0, 2, 1, 3, 4])])
        .node("p = Reshape o shape @ /mix/Reshape_1", &[])
        .node("q = ReduceMean p @ /ReduceMean", &[ints("axes", &[2, 3]), int("keepdims", 0)])
        .weights("fc.weight", &[3, 6])
        .weights("fc.bias", &[3])
        .node("y = Gemm q fc.weight fc.bias @ /fc/Gemm", &[int("transB", 1)])
        .outputs(&["y"])
}

/// As tf2onnx writes Keras: channels last, with transposes around each convolution.
pub fn keras() -> Sketch {
    (Sketch::new(13, &[0, 8, 8, 3]).floats("scale", &[], &[0.5]).floats("shift", &[3], &[0.1, -0.2, 0.3]))
        .node("a = Mul x scale", &[])
        .node("b = Sub a shift", &[])
        .ints("pads", &[0, 0, 0, 0, 0, 1, 1, 0])
        .node("c = Pad b pads", &[])
        .node("d = Transpose c", &[ints("perm", &[0, 3, 1, 2])])
        .weights("w", &[4, 3, 3, 3])
        .node("e = Conv d w @ sequential/conv2d/Conv2D", &[ints("strides", &[2, 2])])
        .node("f = Transpose e", &[ints("perm", &[0, 2, 3, 1])])
        .weights("bias", &[4])
        .node("g = Add f bias @ sequential/conv2d/BiasAdd", &[])
        .node("h = HardSigmoid g", &[])
        .ints("flat", &[-1, 64])
        .node("i = Reshape h flat", &[])
        .weights("kernel", &[64, 3])
        .node("j = MatMul i kernel @ sequential/dense/MatMul", &[])
        .node("y = Softmax j", &[])
        .outputs(&["y"])
}

/// As in the old model zoo: no names, a fixed batch of two, and each initializer an input too.
pub fn zoo() -> Sketch {
    let mut sketch = (Sketch::new(9, &[2, 3, 8, 8]).weights("conv1_w_0", &[4, 3, 3, 3]))
        .node("a = Conv x conv1_w_0", &[ints("pads", &[1; 4])])
        .weights("gamma", &[4])
        .weights("beta", &[4])
        .weights("mean", &[4])
        .floats("var", &[4], &[0.5, 1.0, 1.5, 2.0])
        .node("b = BatchNormalization a gamma beta mean var", &[])
        .weights("by", &[4])
        .node("column = Unsqueeze by", &[ints("axes", &[1, 2])])
        .node("c = Mul b column", &[])
        .node("d = LRN c", &[int("size", 3), Attribute::of_float("alpha", 0.5)])
        .node("e = MaxPool d", &[ints("kernel_shape", &[3, 3]), ints("strides", &[2, 2]), ints("pads", &[0, 0, 1, 1])])
        .node("f = AveragePool e", &[ints("kernel_shape", &[4, 4])])
        .node("g mask = Dropout f", &[])
        .ints("flat", &[2, 4])
        .node("h = Reshape g flat", &[])
        .weights("fc_w_0", &[3, 4])
        .weights("fc_b_0", &[3])
        .node("y = Gemm h fc_w_0 fc_b_0", &[int("transB", 1), Attribute::of_float("alpha", 2.0)])
        .outputs(&["y"]);
    let floats = sketch.graph.initializer.iter().filter(|tensor| tensor.data_type == element::F32);
    sketch.graph.input.splice(..0, floats.map(|tensor| declared(&tensor.name, &tensor.dims)));
    sketch
}

/// Joins that are not nested, one of which reads a layer whose name a nearer layer has too.
pub fn tangle() -> Sketch {
    (Sketch::new(13, &[1, 3, 8, 8]).weights("w1", &[4, 3, 1, 1]).weights("w2", &[4, 4, 1, 1]))
        .node("a = Conv x w1 @ /conv/Conv", &[])
        .node("b = Conv a w2 @ /cell/conv/Conv", &[])
        .node("c = Tanh b @ /cell/Tanh", &[])
        .node("d = Add c a @ /cell/Add", &[])
        .node("e = Mul d b @ /cell/Mul", &[])
        .node("f = Concat e a c @ /cell/Concat", &[int("axis", 1)])
        .ints("starts", &[1, 0])
        .ints("ends", &[99, -2])
        .ints("axes", &[2, 3])
        .ints("steps", &[2, 3])
        .node("g = Slice f starts ends axes steps", &[])
        .node("h = Flatten g", &[])
        .weights("w3", &[96, 3])
        .node("y = Gemm h w3", &[])
        .outputs(&["y"])
}

/// A U-Net's way up, with a second output like a detector's.
pub fn decoder() -> Sketch {
    (Sketch::new(13, &[0, 3, 8, 8]).weights("w1", &[4, 3, 2, 2]).weights("w2", &[4, 5, 2, 2]).weights("b2", &[5]))
        .node("a = Conv x w1 @ /down/Conv", &[ints("strides", &[2, 2])])
        .node("b = ConvTranspose a w2 b2 @ /up/ConvTranspose", &[ints("strides", &[2, 2])])
        .floats("scales", &[4], &[1.0, 1.0, 2.0, 2.0])
        .node("c = Resize a  scales @ /grow/Resize", &[])
        .node("d = Concat b c x", &[int("axis", 1)])
        .weights("w3", &[6, 12, 1, 1])
        .node("map = Conv d w3 @ /head/Conv", &[])
        .ints("anchors", &[0, 2, 3, -1])
        .node("e = Reshape map anchors", &[])
        .node("boxes = Transpose e", &[ints("perm", &[0, 1, 3, 2])])
        .outputs(&["map", "boxes"])
}
