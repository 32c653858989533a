"""How much of the examples `infer/` knows, with their annotations gone and sizes for their data."""

import ast

import pytest

from tests.infer import oracle
from tests.project.manual import ROOT

DRIVER = """
import typedgrad as tg
import cartpole, cifar10, convnets, custom_function, generative, gpt, gpt2, mnist, ptb
import shakespeare, speech, translate

cpu = tg.CPU()
def ids(*shape):
    return tg.randint(0, 10, shape)

with tg.dry_run():
    for kind in (mnist.MLP, mnist.ConvNet):
        mnist.train(kind(cpu, tg.f32), cpu, tg.f32, None, 1)
    for lite in (False, True):
        convnets.EfficientNet(5, convnets.Style(lite, lite, cpu))(tg.randn((2, 3, 64, 64)))
    convnets.ResNet18(5, cpu)(tg.randn((2, 3, 64, 64)))
    for game in (generative.VAE(cpu), generative.GAN(cpu)):
        game.step(tg.rand((4, 1, 28, 28)), ids(4))
    ptb.perplexity(ptb.LanguageModel(50, cpu), ids(2000))
    translate.Translator(30, 40, cpu).greedy(ids(3, 5))
    speech.Listener(0.1, cpu)(speech.masked(tg.randn((2, 50, 40))), tg.variable([50, 40]))
    cartpole.Policy(cpu)(tg.randn((7, 4)))
    for model in (shakespeare.CharRNN(20, cpu), shakespeare.small_gpt(20, cpu)):
        shakespeare.train(model, ids(3000), 2)
        shakespeare.sample(model, ids(4), 3, 1.0)
    list(gpt2.generate(gpt.GPT(30, 16, 2, 2, 32, cpu), [1, 2, 3], 3))
    custom_function.fit_a_wave(2, cpu)
net = cifar10.Net(cifar10.whitening_filters(tg.rand((8, 3, 32, 32))), cpu)
with tg.dry_run():
    for mix in (False, True):
        net(cifar10.augment(tg.zeros((4, 3, 32, 32), tg.u8), ids(4), mix)[0])
"""


def without_annotations(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return ast.unparse(tree)


@pytest.mark.slow
def test_nine_in_ten_of_their_expressions_are_known(tmp_path):
    for path in (ROOT / "examples").glob("*.py"):
        (tmp_path / path.name).write_text(without_annotations(path.read_text()))
    (tmp_path / "main.py").write_text(DRIVER)
    findings, wrong, known = oracle.compare(tmp_path)
    assert (findings.faults, wrong) == ([], [])
    known = {span: answer for span, answer in known.items() if span.path.name != "main.py"}
    unknown = sorted({(span.path.name, span.line) for span in known if not known[span]})
    print(sum(known.values()), "of", len(known), unknown)
    assert len(known) > 500 and sum(known.values()) >= 0.9 * len(known)
