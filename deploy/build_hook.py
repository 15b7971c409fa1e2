"""Puts the diagram editors into every wheel, source archive and editable install."""

import runpy
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class FetchEditors(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        editor_files = runpy.run_path(f"{self.root}/gateway/web/dashboard/editor_files.py")
        try:
            editor_files["fetch"]()
        except editor_files["FetchError"] as error:
            self.app.display_warning(
                f"{error}. All else works; `tillwatch fetch-editors` adds them later."
            )
        # Git ignores the folder, and so would the build.
        build_data["artifacts"].append(f"/{editor_files['FOLDER'].relative_to(self.root)}/*")
