from harken.training.recipe_files import BUILT_IN, read_recipe

FROM_SCRATCH = [name for name in BUILT_IN if read_recipe(name, "base").objective.criterion == "likelihood"]
