"""The engine. A flow's stored state is its program counter."""
