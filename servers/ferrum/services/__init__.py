"""One folder for each server. Services meet only through their generated clients."""
