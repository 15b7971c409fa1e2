"""Puts the diagram editors into every build, and the docs and deployment files into a wheel."""

import runpy
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddFiles(BuildHookInterface[Any]):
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

        # An editable install reads them where they are.
        if (self.target_name, version) == ("wheel", "standard"):
            bundle = runpy.run_path(f"{self.root}/gateway/infra/host/bundle.py")
            for name in bundle["bundled_files"]():
                build_data["force_include"][f"{self.root}/{name}"] = str(bundle["IN_WHEEL"] / name)
