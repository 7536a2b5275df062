"""`rlfw daily`: picks one of its commands."""

from rlfw.core.errors import UsageError, suggestion

_COMMANDS = {
    "init": "Make a model for day zero, from the arms and a sample of contexts.",
    "train": "Learn the rows of some logs that the model has not seen.",
    "act": "Choose an arm for each row of a file.",
    "serve": "Rank actions and take rewards over HTTP, as Personalizer did, and log them.",
    "evaluate": "Estimate from logs what a model would have earned.",
    "history": "List a model's versions, and what each changed.",
    "forget": "Remove one user's rows from every version.",
    "rollback": "Go back to an earlier version, and exclude a bad day.",
}

_HELP = """\
usage: rlfw daily COMMAND MODEL [ARGUMENTS]

From a team's own logs to tomorrow's policy. MODEL is a folder.

commands:
{commands}

examples:
  rlfw daily train model logs/ columns.action=article columns.reward=click columns.time=shown_at
  rlfw daily act model readers.csv -o decisions.csv
  rlfw daily evaluate model today.csv
  rlfw report model
  rlfw daily serve model --logs logs/ --port 8000 --train-every 1h

`rlfw daily COMMAND --help` says more, and `rlfw list daily` shows the settings.\
"""


def main(arguments: list[str]) -> None:
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help", "help"):
        rows = (f"  {name:10}{purpose}" for name, purpose in _COMMANDS.items())
        print(_HELP.format(commands="\n".join(rows)))
    elif command in _COMMANDS:
        from rlfw.cli.daily import commands  # Here, so that the help needs no slow import.

        getattr(commands, command)(arguments[1:])
    else:
        advice = suggestion(command, _COMMANDS)
        raise UsageError(f"{command} is not a command of rlfw daily. {advice}")
