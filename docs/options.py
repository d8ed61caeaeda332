"""Prints options.md from the declarations of the options."""

from ame_sql.options import FLAG
from ame_sql.settings import METHODS, Settings, Simulation, inference
from ame_sql.settings.policy import LEARNERS, Rule
from ame_sql.settings.robustness import Shuffle

INTRODUCTION = """# Options

Each option is a Python keyword, a flag (`pe_scale` is `--pe-scale`) and a job-file key.
`make docs` writes this page from their declarations.

On the command line, a list is comma-separated (double quotes protect a comma), and `none` is None.
A mapping is `--weights a=2,b=1`, `--bins age=20,35,income=5` or JSON. One cut point needs a
trailing comma (`--bins age=40,`), since a lone whole number asks for that many quantiles."""


def table(title, options, introduction=""):
    print(f"\n## {title}\n")
    if introduction:
        print(f"{introduction}\n")
    if options:
        print("| Option | Default | Meaning | Takes |\n|---|---|---|---|")
    for option in options:
        default = "required" if option.required else f"`{option.default!r}`"
        takes = "" if option.kind is FLAG else option.kind.expected
        print(f"| `{option.name}` | {default} | {option.help} | {takes} |")


def main():
    print(INTRODUCTION)
    common = Settings.declared()
    table("Every matching method", common)
    for name, settings in METHODS.items():
        parent = settings.__base__
        shared = parent.declared() if parent in METHODS.values() else common
        also = f" It also takes the options of `{parent.method}`." if shared != common else ""
        own = [option for option in settings.declared() if option not in shared]
        table(f"`{name}`", own, settings.__doc__.splitlines()[0] + also)
    own = [option for option in Shuffle.declared() if option not in METHODS["nearest"].declared()]
    table("`shuffle`", own, f"{Shuffle.__doc__} It also takes the options of `nearest`.")
    for name, learner in {**LEARNERS, ".policy": Rule}.items():
        table(f"`{name}`", learner.declared(), learner.__doc__)
    table("`simulate`", Simulation.declared(), " ".join(Simulation.__doc__.split()))
    for name, options in inference.ANALYSES.items():
        table(f"`{name}`, on a result", options.declared(), options.__doc__)


if __name__ == "__main__":
    main()
