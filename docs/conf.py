"""Sphinx's settings; `nox -s docs` builds the site."""

from importlib.metadata import version as installed_version

project = html_title = "centroidal"
release = installed_version(project)
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3

# In docstrings, a name in backticks links to its entry if it has one.
default_role = "py:obj"
# Users do not construct results, and scikit-learn documents the methods that it adds.
hidden = "__init__, __new__, set_fit_request, set_score_request"
autodoc_default_options = {"members": True, "exclude-members": hidden}
autodoc_class_signature = "separated"
autodoc_typehints = "none"
numpydoc_show_class_members = False
