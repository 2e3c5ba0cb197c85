"""The dashboard: stored runs as a static site. Python writes the data, and assets/ draws it.

`sources` reads the files of runs. `runs` and `benches` turn each into an entry (`entries`) and some
compressed `pieces`, which `history` keeps in the site's folder. `tracks` picks the runs that the
site leads with, `contents` makes the page's files, and `writing` puts those in place.
"""
