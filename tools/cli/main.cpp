#include "twinrun/command.h"

int main(int argc, char** argv) { return twinrun::run_command_line(argc, argv); }
