"""The side pane and the overview, with 100 children streaming."""

from bench.cases import case, greeted

F2 = "\x1bOQ"
# The terminal's title says so when all work has ended, whatever the screen shows.
FINISHED = "[done]"


@case("direct")
def team_views(setting, scale):
    for view in ("side pane", "overview"):
        with greeted(setting.start()) as program:
            program.resize(200, 50)
            program.rest(1)
            before = program.cpu()
            program.enter("bench-children 100")
            program.shows("direct it")
            if view == "overview":
                program.send(F2)
                program.shows("At work")
            yield f"Key echo with 100 children streaming and the {view} open, ms", program.echoes_until(FINISHED)
            yield f"CPU for that, with the {view}, s", program.cpu() - before
            program.rest(4)
            before = program.cpu()
            program.rest(10)
            yield f"Idle CPU with the {view} open on 100 children, %", (program.cpu() - before) * 10
