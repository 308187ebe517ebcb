#include "tools/cli/completion.h"

#include <ranges>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

std::string for_bash(const Vocabulary& vocabulary) {
  std::string cases;
  for (const auto& [command, options] : vocabulary)
    cases += message("      {}) choices='{}' ;;\n", command, join(options, " "));
  return message(R"sh(_twinrun() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} choices=
  if ((COMP_CWORD == 1)); then
    choices='{} --help --version'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$choices" -- "$word"))
}}
complete -o default -F _twinrun twinrun
)sh",
                 join(std::views::keys(vocabulary), " "), cases);
}

std::string for_fish(const Vocabulary& vocabulary) {
  std::string script;
  for (const auto& [command, options] : vocabulary) {
    script += message("complete -c twinrun -n __fish_use_subcommand -f -a {}\n", command);
    for (const std::string& option : options)
      script += message("complete -c twinrun -n '__fish_seen_subcommand_from {}' -l {}\n", command, option.substr(2));
  }
  return script;
}

}  // namespace

std::string completion_script(std::string_view shell, const Vocabulary& vocabulary) {
  if (shell == "bash") return for_bash(vocabulary);
  if (shell == "zsh")
    return "autoload -Uz compinit bashcompinit\n(($+functions[compdef])) || compinit\nbashcompinit\n" +
           for_bash(vocabulary);
  if (shell == "fish") return for_fish(vocabulary);
  throw UsageError(message("there is no completion for '{}'; use bash, zsh or fish", shell));
}

}  // namespace twinrun::cli
