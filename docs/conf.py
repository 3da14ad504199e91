"""Build the site with: sphinx-build -W docs site"""

import importlib.metadata

project = "robustmodels"
release = importlib.metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

default_role = "literal"
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
autodoc_default_options = {"members": True}
# scikit-learn's generated methods link to pages of its own manual.
suppress_warnings = ["ref.ref", "ref.term"]
autodoc_member_order = "bysource"
# The docstrings give the types in the reader's terms.
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
