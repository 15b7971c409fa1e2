from statistics import median


class Report:
    def __init__(self):
        self.missed = 0
        print(f"{'':52}{'ours':>12}{'baseline':>12}{'ratio':>8}  {'range':14}target")

    def heading(self, text):
        print(f"\n{text}", flush=True)

    def compare(self, name, ours, baseline, rounds=5, unit="/s", at_least=None, at_most=None):
        """Takes two functions that each measure once, and prints the medians."""
        pairs = [(ours(), baseline()) for _ in range(rounds)]
        ratios = [mine / theirs for mine, theirs in pairs]
        ratio, verdict = median(ratios), ""
        if at_least or at_most:
            met = ratio >= at_least if at_least else ratio <= at_most
            target = f">= {at_least:.2f}" if at_least else f"<= {at_most:.2f}"
            verdict = f"{target} {'met' if met else 'MISSED'}"
            self.missed += not met
        mine, theirs = (f"{median(figures):,.0f}{unit}" for figures in zip(*pairs, strict=True))
        spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
        print(f"{name:52}{mine:>12}{theirs:>12}{ratio:8.2f}  {spread:14}{verdict}", flush=True)

    def state(self, name, figure, met=None, target=""):
        """For what is not a ratio."""
        self.missed += met is False
        verdict = "" if met is None else f"{target} {'met' if met else 'MISSED'}"
        print(f"{name:52}{figure:>12}{'':36}{verdict}", flush=True)
