"""How the zoo's models are made. The manifest names each recipe as `module.function`."""
