"""GPT-2's greedy decoding in PyTorch, straight from the published weights."""

import torch
from safetensors.torch import load_file
from torch.nn import functional


class Twin:
    def __init__(self, path, heads, layers, transposed=False):
        """`transposed` stores the matrices as (out, in), which some processors prefer."""
        self.heads, self.layers = heads, layers
        self.state = {key.removeprefix("transformer."): x for key, x in load_file(path).items()}
        for key, x in self.state.items():
            if transposed and ".c_" in key and x.ndim == 2:
                self.state[key] = x.T.contiguous().T

    def _linear(self, name, x):
        return torch.addmm(self.state[f"{name}.bias"], x, self.state[f"{name}.weight"])

    def _norm(self, name, x):
        weight, bias = self.state[f"{name}.weight"], self.state[f"{name}.bias"]
        return functional.layer_norm(x, x.shape[-1:], weight, bias)

    def _scores(self, ids, seen, cache):
        x = self.state["wte.weight"][ids] + self.state["wpe.weight"][seen : seen + len(ids)]
        for name in (f"h.{layer}" for layer in range(self.layers)):
            projected = self._linear(f"{name}.attn.c_attn", self._norm(f"{name}.ln_1", x))
            q, k, v = projected.view(1, len(ids), 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            if seen:
                k, v = torch.cat([cache[name][0], k], 2), torch.cat([cache[name][1], v], 2)
            cache[name] = k, v
            y = functional.scaled_dot_product_attention(q, k, v, is_causal=not seen)
            x = x + self._linear(f"{name}.attn.c_proj", y[0].transpose(0, 1).flatten(1))
            h = self._linear(f"{name}.mlp.c_fc", self._norm(f"{name}.ln_2", x))
            x = x + self._linear(f"{name}.mlp.c_proj", functional.gelu(h, approximate="tanh"))
        return self.state["wte.weight"] @ self._norm("ln_f", x[-1])

    @torch.inference_mode()
    def generate(self, prompt, count):
        ids, seen, cache = list(prompt), 0, {}
        for _ in range(count):
            scores, seen = self._scores(torch.tensor(ids[seen:]), seen, cache), len(ids)
            ids.append(int(scores.argmax()))
        return ids[len(prompt) :]
