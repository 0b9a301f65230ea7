"""Patches that let RecBole 1.2.0 and 1.2.1 run on current libraries. `register` installs them."""
