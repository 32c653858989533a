// Starts `typedgrad lsp` with the project's Python, and again whenever that changes.

const { execFile } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { promisify } = require("node:util");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const IS_WINDOWS = process.platform === "win32";
// With -P, a file of the project such as random.py cannot shadow a module that the server imports.
const COMMAND = ["-P", "-m", "typedgrad", "lsp"];

let client;
let restarts = Promise.resolve();

async function pythonEnvironments() {
  try {
    return (await vscode.extensions.getExtension("ms-python.python")?.activate())?.environments;
  } catch {
    return undefined; // The project's own environment still serves.
  }
}

async function findPython(folder, environments) {
  const root = folder?.uri.fsPath ?? "";
  const setting = vscode.workspace.getConfiguration("typedgrad", folder?.uri).get("python");
  if (setting) {
    const python = setting.replaceAll("${workspaceFolder}", root);
    return python === path.basename(python) ? python : path.resolve(root, python);
  }
  const active = environments?.getActiveEnvironmentPath(folder?.uri);
  const chosen = active && (await environments.resolveEnvironment(active))?.executable.uri?.fsPath;
  const inside = IS_WINDOWS ? "Scripts/python.exe" : "bin/python";
  const own = root ? [".venv", "venv"].map((name) => path.join(root, name, inside)) : [];
  return chosen ?? own.find(fs.existsSync) ?? (IS_WINDOWS ? "python" : "python3");
}

async function stop() {
  const old = client;
  client = undefined;
  await old?.dispose().catch(() => {}); // It may have ended already.
}

async function start(environments, outputChannel) {
  await stop();
  const folder = vscode.workspace.workspaceFolders?.[0];
  const python = await findPython(folder, environments);
  const options = { cwd: folder?.uri.fsPath };
  try {
    await promisify(execFile)(python, ["-P", "-c", "import pygls, typedgrad.lsp"], options);
  } catch (error) {
    outputChannel.appendLine(error.message);
    vscode.window.showWarningMessage(
      `typedgrad cannot start with ${python}. Run pip install "typedgrad[lsp]" there, ` +
        "or set typedgrad.python.",
    );
    return;
  }
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "python" }));
  client = new LanguageClient(
    "typedgrad",
    { command: python, args: COMMAND, options },
    { documentSelector, outputChannel },
  );
  await client.start();
}

async function activate(context) {
  const environments = await pythonEnvironments();
  const output = vscode.window.createOutputChannel("typedgrad");
  const restart = () =>
    (restarts = restarts
      .then(() => start(environments, output))
      .catch((error) => void vscode.window.showErrorMessage(`typedgrad: ${error.message}`)));
  context.subscriptions.push(
    output,
    vscode.commands.registerCommand("typedgrad.restart", restart),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("typedgrad.python")) restart();
    }),
  );
  if (environments) context.subscriptions.push(environments.onDidChangeActiveEnvironmentPath(restart));
  await restart();
}

module.exports = { activate, deactivate: stop };
