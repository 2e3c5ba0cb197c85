"""Collecting builders of functions. A builder gives `(fn, args, options)` for one dtype."""


class Builders(dict):
    """By name."""

    def add(self, builder):
        self[builder.__name__] = builder
        return builder


def on_two(*layouts, **options):
    return {"meshes": ["2"], "layouts": list(layouts), **options}
