"""Progress bars on standard error."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


class ProgressBar:
    """A context manager. Its clock shows the time left, and at the end the time taken."""

    def __init__(self, title: str, visible: bool) -> None:
        self.display = None
        if visible:
            self.display = Progress(
                TextColumn(f"{title:<18}"),
                BarColumn(12),
                TaskProgressColumn(),
                TimeRemainingColumn(elapsed_when_finished=True),
                TextColumn("{task.description}", markup=False),
                console=Console(stderr=True),
                refresh_per_second=4,
                redirect_stdout=False,
            )
            self.task = self.display.add_task("", total=1.0)

    def __enter__(self) -> "ProgressBar":
        if self.display:
            self.display.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.display:
            self.display.stop()

    def advance_to(self, share_done: float) -> None:
        if self.display:
            self.display.update(self.task, completed=share_done)

    def note(self, epoch: int, figures: dict[str, float]) -> None:
        """Show the first figure."""
        if self.display:
            name, value = next(iter(figures.items()))
            self.display.update(self.task, description=f"epoch {epoch}, {name.split('_')[-1]} {value:.4g}")
