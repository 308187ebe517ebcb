#include "tools/cli/cli.h"

int main(int argc, char** argv) { return twinrun::cli::run_command_line(argc, argv); }
