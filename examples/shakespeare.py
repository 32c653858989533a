"""Learn a text character by character, with a small GPT or an RNN, and write more of it.

python examples/shakespeare.py --data input.txt
python examples/shakespeare.py --data input.txt --model rnn --prompt "ROMEO:"
"""

from typing import TypeAlias

import common
import typedgrad as tg
from gpt import GPT, pick
from typedgrad import D0, D1, D2, D3, Variable, f32, i64, nn, optim

SOURCE = "https://github.com/karpathy/char-rnn/tree/master/data/tinyshakespeare"
CONTEXT = 64


class CharRNN(nn.Module):
    def __init__(self, characters: int, device: tg.Device) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, 64, device=device)
        self.gru = nn.GRU(64, 256, device=device)
        self.decoder = nn.Linear(256, characters, device=device)

    def forward(self, ids: Variable[i64, D2]) -> Variable[f32, D3]:
        return self.decoder(self.gru(self.embedding(ids))[0])


Model: TypeAlias = CharRNN | GPT


def small_gpt(characters: int, device: tg.Device) -> GPT:
    model = GPT(characters, width=128, heads=4, layers=4, context=CONTEXT, device=device)
    nn.init.normal_(model.wte.weight, std=0.05)
    nn.init.normal_(model.wpe.weight, std=0.05)
    for block in model.h:  # Each block starts by changing nothing.
        nn.init.zeros_(block.attn.c_proj.weight)
        nn.init.zeros_(block.mlp.c_proj.weight)
    return model


def loss_at(model: Model, text: Variable[i64, D1], starts: Variable[i64, D1]) -> Variable[f32, D0]:
    pieces = text[starts[:, None] + tg.arange(CONTEXT + 1, device=text.device)[None, :]]
    return tg.cross_entropy(model(pieces[:, :-1]), pieces[:, 1:])


def train(model: Model, ids: Variable[i64, D1], steps: int) -> None:
    """Learn from the first nine tenths of the text, and validate on all of the last."""
    text, held_out = ids[: len(ids) * 9 // 10], ids[len(ids) * 9 // 10 :]
    if len(held_out) <= CONTEXT:
        raise common.BadInput(f"the text needs {10 * CONTEXT + 10} characters, but has {len(ids)}")
    optimizer = optim.AdamW(model.parameters(), betas=(0.9, 0.99), weight_decay=0.1)
    schedule = optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, steps, pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    metrics, log = tg.train.Metrics(), tg.train.Log()
    for step in tg.train.progress(range(1, steps + 1), "training"):
        loss = loss_at(model, text, tg.randint(0, len(text) - CONTEXT, (12,), device=ids.device))
        optimizer.zero_grad()
        loss.backward()
        optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        metrics.add(1, loss=loss)
        if step % 250 == 0 or step == steps:
            log.write(step=step, **metrics.means())

    every_piece = tg.arange(0, len(held_out) - CONTEXT, CONTEXT, device=ids.device)
    with tg.no_grad():
        for (starts,) in tg.data.batches(every_piece, batch_size=32):
            metrics.add(len(starts), validation_loss=loss_at(model, held_out, starts))
    log.write(**metrics.means())


def sample(
    model: Model, prompt: Variable[i64, D1], count: int, temperature: float
) -> Variable[i64, D1]:
    ids = prompt[None, :]
    with tg.no_grad():
        for _ in range(count):
            ids = tg.concat([ids, pick(model(ids[:, -CONTEXT:])[:, -1], temperature)], axis=1)
    return ids[0]


def main() -> None:
    parser = common.options(__doc__, data="a text file, or a folder with input.txt")
    parser.add_argument("--model", choices=["gpt", "rnn"], default="gpt")
    parser.add_argument("--steps", type=common.positive, default=1200)
    parser.add_argument("--prompt", default="", help="how the sample starts")
    parser.add_argument("--length", type=common.positive, default=400, help="of the sample")
    parser.add_argument("--temperature", type=float, default=0.8)
    args = parser.parse_args()
    device = common.start(args)
    path = common.find_file(args.data, "input.txt", source=SOURCE)
    ids, vocabulary = tg.data.read_characters(path)
    if strangers := sorted(set(args.prompt) - set(vocabulary.tokens)):
        raise common.BadInput(f"the prompt has {strangers}, which {path} does not")
    prompt = vocabulary.encode(args.prompt) if args.prompt else ids[:1]

    size = len(vocabulary)
    model = small_gpt(size, device) if args.model == "gpt" else CharRNN(size, device)
    limit, steps, length = (50_000, 40, 60) if args.quick else (None, args.steps, args.length)
    train(model, ids[:limit].to(device), steps)
    print("".join(vocabulary.decode(sample(model, prompt.to(device), length, args.temperature))))


if __name__ == "__main__":
    common.run(main)
