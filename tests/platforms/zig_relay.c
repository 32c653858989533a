/* Stands in for zig.exe, which does not run under Wine 8. It hands its arguments to $LINUX_ZIG, with
 * their paths translated, to build for Windows. */
#include <stdlib.h>
#include <windows.h>

static char *translated(const WCHAR *text) {
  char *(*unix_path)(const WCHAR *) =
      (void *)GetProcAddress(GetModuleHandleA("kernel32"), "wine_get_unix_file_name");
  if (text[0] && text[1] == ':') return unix_path(text);
  char *plain = malloc(4096);
  WideCharToMultiByte(CP_UTF8, 0, text, -1, plain, 4096, NULL, NULL);
  return plain;
}

int main(void) {
  int count;
  WCHAR **given = CommandLineToArgvW(GetCommandLineW(), &count);
  char **command = calloc(count + 2, sizeof *command);
  command[0] = translated(_wgetenv(L"LINUX_ZIG"));
  for (int i = 1; i < count; i++) command[i] = translated(given[i]);
  command[count] = "--target=x86_64-windows-gnu";
  int (*spawn)(char **, int wait) =
      (void *)GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp");
  return spawn(command, 1);
}
