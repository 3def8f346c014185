"""`uda methods`."""

from uda.cli import options


def methods(json: options.Json = False) -> None:
    """List the methods and the recipes.

    \b
    Example:
      uda methods
    """
    from uda.adapt.config.catalogue import METHOD_SUMMARIES, RECIPE_SUMMARIES

    if json:
        from uda.cli.terminal import print_json

        print_json({"methods": METHOD_SUMMARIES, "recipes": RECIPE_SUMMARIES})
        return
    width = max(map(len, METHOD_SUMMARIES | RECIPE_SUMMARIES))
    sections = {"Methods (--method; join several with +):": METHOD_SUMMARIES, "\nRecipes (--recipe):": RECIPE_SUMMARIES}
    for title, summaries in sections.items():
        print(title)
        for name, summary in summaries.items():
            print(f"  {name:{width}}  {summary}")
