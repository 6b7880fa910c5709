"""Writes two models with random weights into the current folder: layers.onnx, and llama.gguf of 50M parameters."""

import gguf
import numpy
import onnx
from onnx import helper, numpy_helper

WIDTH, LAYERS, HIDDEN, WORDS = 512, 8, 1536, 22000
RANDOM = numpy.random.default_rng(0)


def weights(rows: int, columns: int) -> numpy.ndarray:
    return (RANDOM.normal(size=(rows, columns)) / columns**0.5).astype(numpy.float32)


def write_onnx() -> None:
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"y{n}"]) for n in range(LAYERS)]
    nodes += [helper.make_node("Tanh", [f"y{n}"], [f"x{n + 1}"]) for n in range(LAYERS)]
    first, last = (helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [64, WIDTH]) for n in (0, LAYERS))
    matrices = [numpy_helper.from_array(weights(WIDTH, WIDTH), f"w{n}") for n in range(LAYERS)]
    graph = helper.make_graph(nodes, "layers", [first], [last], matrices)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), "layers.onnx")


def write_llama() -> None:
    writer = gguf.GGUFWriter("llama.gguf", "llama")
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(8)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("none")
    block = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (WIDTH, WIDTH))
    block |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    shapes = {"token_embd": (WORDS, WIDTH), "output": (WORDS, WIDTH)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in block.items()}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", weights(*shape).astype(numpy.float16))
    for name in ["output", *(f"blk.{n}.{part}" for n in range(LAYERS) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", numpy.ones(WIDTH, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


write_onnx()
write_llama()
