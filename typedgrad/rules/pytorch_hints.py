"""What to write in place of PyTorch's spellings. mypy and the run time give the same advice."""

# Each key lists the names that share one piece of advice.
_OF_ARRAYS = {
    "cat concatenate": "use tg.concat(xs, axis)",
    "chunk": "use tg.split(x, parts, axis)",
    "unbind": "iterate over the first axis, as in q, k, v = x",
    "transpose": "use x.swapaxes(a, b)",
    "t": "use x.T",
    "gather": "use tg.take_along_axis(x, index, axis)",
    "index_select narrow select": "index it, as in x[:, index]",
    "scatter index_put index_copy index_fill masked_scatter": "use x.at[index].set(value)",
    "index_add scatter_reduce index_reduce": "use x.at[index].add(value), or its max or min",
    "clamp clamp_min clamp_max": "use x.clip(min, max)",
    "repeat_interleave": "use tg.repeat(x, repeats, axis)",
    "mm bmm mv dot": "use a @ b",
    "movedim": "use moveaxis",
    "asin acos atan atan2": "use tg.arcsin, tg.arccos, tg.arctan or tg.arctan2",
    "argwhere": "use tg.stack(tg.nonzero(x), 1)",
    "bucketize": "use tg.searchsorted(boundaries, x)",
    "eq ne lt le gt ge mul div sub": "use the operator, as in a == b or a * b",
    "amax amin": "use max or min, which give the values alone",
    "numel nelement": "use x.size",
    "clone": "only assign changes a Variable; for a copy, use tg.variable(x, device=x.device)",
}
OF_VARIABLES = {
    **_OF_ARRAYS,
    "view view_as reshape_as": "use x.reshape(*sizes)",
    "contiguous": "leave it out, as every op takes any strides",
    "expand expand_as": "use x.broadcast_to(shape)",
    "repeat": "use tg.tile(x, reps) for PyTorch's repeat, or tg.repeat for NumPy's",
    "dim": "use x.ndim",
    "float double half bfloat16 long int bool type type_as": (
        "use x.astype(dtype), as in x.astype(tg.f32)"
    ),
    "cpu cuda": "use x.to(device), as in x.to(tg.CPU())",
    "data": "read it with x.detach(), and write it with x.assign(value)",
    "requires_grad_": "set x.requires_grad = True",
    "new_zeros new_ones new_full new_tensor": "use tg.zeros(shape, x.dtype, device=x.device)",
    "copy_ fill_ zero_ add_ sub_ mul_ div_ lerp_ clamp_ masked_fill_": (
        "compute a new Variable, and to write it in place use x.assign(value)"
    ),
    "scatter_ scatter_add_ index_put_ index_copy_ index_fill_ index_add_": (
        "use x = x.at[index].set(value) or .add(value), or in place x.at[index].assign(value)"
    ),
    "normal_ uniform_": "use nn.init, as in nn.init.normal_(x)",
}
OF_THE_PACKAGE = {
    **_OF_ARRAYS,
    "tensor as_tensor from_numpy FloatTensor LongTensor": "use tg.variable(data)",
    "Tensor": "the type is tg.Variable, and tg.variable(data) makes one",
    "empty empty_like": "use tg.zeros or tg.zeros_like",
    "manual_seed": "use tg.seed(n)",
    "float float16 bfloat16 float32 float64 half double int int32 int64 long uint8 bool": (
        "the dtypes are f16, bf16, f32, f64, i32, i64, u8 and bool_"
    ),
    "cuda": "tg.devices() lists the devices, and tg.CUDA(0) is one",
    "inference_mode": "use tg.no_grad()",
    "set_grad_enabled": "use tg.enable_grad() or tg.no_grad()",
    "compile": "use tg.jit(step)",
    "autograd": "use tg.grad, tg.jacobian, tg.hessian or tg.Function",
    "cholesky det slogdet qr svd": "it is in tg.linalg",
    "inverse": "use tg.linalg.inv(a)",
    "cholesky_solve triangular_solve": "use tg.linalg.solve_triangular",
    "hanning hamming blackman bartlett kaiser": (
        "use tg.hann_window(n, periodic=False), tg.hamming_window or the like"
    ),
    "complex view_as_real view_as_complex": "a complex value is a (real, imaginary) pair",
    "utils": "use tg.data.batches or tg.data.loader in place of a DataLoader, and tg.checkpoint",
}
OF_LAYERS = {
    "functional": "its functions are in typedgrad itself, as in tg.relu",
    "ModuleList ParameterList": "use a plain list",
    "ModuleDict ParameterDict": "use a plain dict",
    "DataParallel parallel": "use tg.train.data_parallel(optimizer) under mpiexec",
}
OF_LAYER_UTILITIES = {
    "rnn": "pad with tg.data.pad_sequences, and in place of packing call lstm(x, lengths=lengths)",
}
OF_MODULES = {
    "cuda cpu": "use model = model.to(device), as in model.to(tg.CUDA(0))",
    "half bfloat16 float double": "use model = model.to(dtype=tg.bf16), or another dtype",
    "register_buffer": (
        "assign an nn.Buffer to an attribute, or for persistent=False a plain Variable"
    ),
    "register_parameter": "assign an nn.Parameter to an attribute",
    "add_module": "assign the module to an attribute, or put it in a list or dict",
    "register_backward_hook register_full_backward_hook register_full_backward_pre_hook": (
        "in a forward hook, call output.register_hook(f)"
    ),
}
OF_KEYWORDS = {
    "dim dims": "use axis=",
    "keepdim": "use keepdims=",
    "start_dim": "use start_axis=",
    "end_dim": "use end_axis=",
}
FOR_CALLING_SIZE = "x.size is the number of elements; use x.shape[axis], or x.shape for all sizes"


def find_advice(table: dict[str, str], name: str) -> str | None:
    return next((advice for names, advice in table.items() if name in names.split()), None)
