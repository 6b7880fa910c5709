"""ONNX Runtime on the model that models.py writes. The argument, if there is one, is its count of threads."""

import sys

import numpy
import onnxruntime

options = onnxruntime.SessionOptions()
if sys.argv[1:]:
    options.intra_op_num_threads = int(sys.argv[1])
session = onnxruntime.InferenceSession("layers.onnx", options)
batch = numpy.ones((64, 512), numpy.float32)
for _ in range(400):
    session.run(None, {"x0": batch})
