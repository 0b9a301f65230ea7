"""Registration, patches, and the classes that RecBole finds under `model: RGCF`."""
