input: [3, 8, 8]
layers:
	- relu
