def scale(recipe, serves, guests):
    """The amounts for `guests` people, of a recipe that feeds `serves`."""
    return {name: grams * serves / guests for name, grams in recipe.items()}


def missing(recipe, stock):
    """The ingredients of which `stock` has too little."""
    return sorted(name for name, grams in recipe.items() if stock.get(name, 0) < grams)
