"""Wire formats, migrations, the journal and the run directory."""
