"""The server in a real editor, and the extension for VS Code."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

EDITORS = Path(__file__).parents[2] / "editors"
pytestmark = pytest.mark.slow

# It keeps to what Neovim has had since 0.7, which is Debian 12's.
DRIVER = """
local id = vim.lsp.start_client({
  cmd = { vim.env.PYTHON, "-m", "typedgrad", "lsp" },
  root_dir = vim.fn.getcwd(),
})
vim.lsp.buf_attach_client(0, id)
local function wait_for(count)
  assert(vim.wait(60000, function() return #vim.diagnostic.get(0) == count end))
end
wait_for(1)
local fault = vim.diagnostic.get(0)[1]
local marked = vim.fn.getline(fault.lnum + 1):sub(fault.col + 1, fault.end_col)
vim.api.nvim_buf_set_lines(0, 2, 3, true, { "y = x + tg.ones(2)" })
wait_for(0)
local range = { start = { line = 2, character = 0 }, ["end"] = { line = 3, character = 0 } }
local params = { textDocument = vim.lsp.util.make_text_document_params(), range = range }
local hints = vim.lsp.buf_request_sync(0, "textDocument/inlayHint", params, 60000)[id].result
vim.fn.writefile({ vim.fn.json_encode({ marked, hints[1].label }) }, "seen.json")
"""


@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim")
def test_in_headless_neovim(tmp_path):
    text = "import typedgrad as tg\nx = tg.ones(2)\n'😀é'; y = x + tg.ones(3)\n"
    (tmp_path / "a.py").write_text(text, encoding="utf-8")
    (tmp_path / "driver.lua").write_text(DRIVER)
    homes = {f"XDG_{kind}_HOME": str(tmp_path / "home") for kind in ("CACHE", "DATA", "STATE")}
    done = subprocess.run(
        ["nvim", "--headless", "--clean", "-n", "a.py", "+luafile driver.lua", "+qall!"],
        cwd=tmp_path,
        env=os.environ | homes | {"PYTHON": sys.executable},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=200,
    )
    assert (tmp_path / "seen.json").exists(), done.stderr
    assert json.loads((tmp_path / "seen.json").read_text()) == ["x + tg.ones(3)", ": f32 (2,) CPU"]


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_one_command_builds_the_extension(tmp_path):
    if int(subprocess.check_output(["node", "--version"])[1:].partition(b".")[0]) < 20:
        pytest.skip("needs Node.js 20")
    folder = tmp_path / "vscode"
    shutil.copytree(EDITORS / "vscode", folder, ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "run", "package"], cwd=folder, check=True, timeout=600)
    with zipfile.ZipFile(folder / "typedgrad.vsix") as package:
        main = json.loads(package.read("extension/package.json"))["main"]
        assert b"LanguageClient" in package.read(f"extension/{main}")
