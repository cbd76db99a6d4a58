"""The loop of a Python context. guest/contexts.h has its requests, and calls/report.h its reports.

It runs in the sandbox, on whichever Python 3.8 or later the image has. IPython takes a second to
import, so it is loaded only once a cell needs it.
"""

import sys

# A file in the working directory must not stand in for one of these.
search_path, sys.path = sys.path, sys.path[2:]
try:
    import ast
    import binascii
    import builtins
    import importlib.machinery
    import io
    import json
    import linecache
    import os
    import signal
    import site
    import traceback
    import types
    from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence
finally:
    sys.path = search_path

RESULTS_MAX = 100
REPORT_BYTES_MAX = 15 * 1024 * 1024  # leaves room for an error
ERROR_CHARACTERS_MAX = 16 * 1024
LIBRARY_FRAMES = 2  # of a traceback's end, after the cell's last
CELL = "<cell "
DROPPED = b'{"dropped": true}\n'
ALLOW_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
IS_COROUTINE = 0x80

# By media type: the name in a result, and the method that objects offer it with.
FORMATS = {
    "text/plain": ("text", ""),
    "text/html": ("html", "_repr_html_"),
    "text/markdown": ("markdown", "_repr_markdown_"),
    "text/latex": ("latex", "_repr_latex_"),
    "image/svg+xml": ("svg", "_repr_svg_"),
    "application/json": ("json", "_repr_json_"),
    "image/png": ("png", "_repr_png_"),
    "image/jpeg": ("jpeg", "_repr_jpeg_"),
    "application/pdf": ("pdf", "_repr_pdf_"),
}


class Control:
    """The socket to the guest. It came as standard input, which becomes /dev/null."""

    def __init__(self) -> None:
        self.fd, self.pid = os.dup(0), os.getpid()
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self.requests = open(self.fd, "rb", closefd=False)
        self.running = False  # the cell's own code, which an interrupt is for
        self.lines: List[bytes] = []
        self.size = 0

    def field(self) -> bytes:
        return self.requests.read(int(self.requests.read(8) or sys.exit(), 16))

    def next_cell(self) -> str:
        for entry in iter(self.field, b""):
            name, is_set, value = entry.partition(b"=")
            if is_set:
                os.environb[name] = value
            else:
                os.environb.pop(name, None)
        self.lines, self.size = [], 0
        return self.field().decode()

    def report(self, kind: str, content: Dict[str, Any]) -> None:
        # Half of a surrogate pair is no character, and would spoil the whole line.
        line = json.dumps({kind: content}, ensure_ascii=False).encode(errors="replace") + b"\n"
        if kind == "result" and (len(self.lines) >= RESULTS_MAX
                                 or self.size + len(line) > REPORT_BYTES_MAX):
            line = b"" if DROPPED in self.lines else DROPPED
        if line:
            self.lines.append(line)
            self.size += len(line)

    def answer(self, status: Optional[int]) -> None:
        """With no status, the interpreter is about to exit."""
        if os.getpid() != self.pid:
            os._exit(status or 0)  # a fork that ran to the end of its cell
        rest = memoryview(b"".join(self.lines) + (b"" if status is None else bytes([0, status])))
        while rest:
            rest = rest[os.write(self.fd, rest):]

    def interrupt(self, *_: Any) -> None:
        if self.running:
            raise KeyboardInterrupt


def is_figure(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def draw(figure: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


def offered(value: Any, method: str, **arguments: Any) -> Any:
    """What a method such as _repr_html_ gives, less its metadata. One that fails gives nothing."""
    try:
        data = getattr(value, method)(**arguments) if hasattr(type(value), method) else None
    except Exception:
        return None
    return data[0] if isinstance(data, tuple) and data else data


def bundle_of(value: Any) -> Dict[str, Any]:
    if is_figure(value):
        return {"text/plain": repr(value), "image/png": draw(value)}
    own = offered(value, "_repr_mimebundle_", include=None, exclude=None)
    bundle = dict(own) if isinstance(own, dict) else {}
    for media_type, (_, method) in FORMATS.items():
        if media_type not in bundle:
            bundle[media_type] = offered(value, method) if method else repr(value)
    return bundle


def publish(bundle: Dict[str, Any], is_main: bool = False) -> None:
    result: Dict[str, Any] = {"is_main": is_main}
    for media_type, (name, _) in FORMATS.items():
        data = bundle.get(media_type)
        if isinstance(data, bytes):
            data = (binascii.b2a_base64(data, newline=False).decode()
                    if name in ("png", "jpeg", "pdf") else data.decode(errors="replace"))
        elif name == "json" and isinstance(data, (dict, list)):
            text = json.dumps(data, ensure_ascii=False, default=str)
            if isinstance(data, list) or result.get("text", "<").startswith("<"):
                result["text"] = text  # in place of a repr that only names a class
            data = text if isinstance(data, dict) else None
        if isinstance(data, str):
            result[name] = data
    control.report("result", result)


def show_value(value: Any, is_main: bool = False) -> None:
    if hasattr(type(value), "_ipython_display_") and "IPython" in sys.modules:
        value._ipython_display_()
        return
    publish(bundle_of(value), is_main)
    if is_figure(value) and "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(value)


def display(*values: Any, raw: bool = False, **_: Any) -> None:
    """Adds each value to the call's results. With raw, each is a dict by media type."""
    for value in values:
        if raw:
            publish(value)
        else:
            show_value(value)


def show_figures(*_: Any, **__: Any) -> None:
    """Adds each open figure to the call's results, and closes it."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and hasattr(pyplot, "get_fignums"):
        figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
        pyplot.close("all")
        display(*(figure for figure in figures if figure.get_children()[1:]))


def adapt_pyplot(pyplot: Any) -> None:
    pyplot.show = show_figures
    sys.modules["matplotlib.figure"].Figure.show = lambda figure, warn=True: show_value(figure)


def adapt_pandas(pandas: Any) -> None:
    # With no terminal to measure, it would leave out all columns past the 80th character.
    pandas.set_option("display.max_columns", 40, "display.width", 200)


def adapt_ipython(ipython: Any) -> None:
    """Makes the shell that magics and IPython.display work through. It runs no cell itself."""
    import subprocess

    def system(shell: Any, command: str) -> None:
        command = shell.var_expand(command, depth=1)
        status = subprocess.call(command, shell=True, executable=os.environ.get("SHELL"))
        shell.user_ns["_exit_code"] = status
        importlib.invalidate_caches()  # It may have installed something.

    def showtraceback(*_: Any, **__: Any) -> None:
        raise  # what a magic such as %time has caught, so that it becomes the cell's error

    def ask_exit(_: Any) -> None:
        sys.exit()

    base = ipython.core.interactiveshell.InteractiveShell
    shell_class: Any = type("Shell", (base,), {
        "system": system, "showtraceback": showtraceback, "ask_exit": ask_exit,
        "enable_gui": lambda *_, **__: None, "init_virtualenv": lambda _: None,
        "enable_matplotlib": lambda *_: ("inline", "agg")})
    config = sys.modules["traitlets.config"].Config(
        {"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
    variables = dict(vars(main))
    shell = shell_class.instance(config=config, user_module=main, user_ns=vars(main))
    shell.display_pub.publish = lambda data, *_, **__: publish(data)
    shell.display_pub.clear_output = lambda *_, **__: None
    shell.display_formatter.formatters["image/png"].for_type_by_name(
        "matplotlib.figure", "Figure", draw)
    # The shell has put names of its own in the place of ours and the user's.
    setattr(builtins, "display", display)
    for name in "_", "exit", "quit":
        vars(main).pop(name, None)
    vars(main).update(variables)


class Adapter:
    """An import hook that changes a few libraries just after they load, and loads none itself."""

    def __init__(self, adaptations: Dict[str, Callable[[Any], None]]) -> None:
        self.adaptations = adaptations

    def find_spec(self, name: str, path: Optional[Sequence[str]], target: Any = None) -> Any:
        adapt = self.adaptations.get(name)
        spec = importlib.machinery.PathFinder.find_spec(name, path) if adapt else None
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            class Loader(importlib.machinery.SourceFileLoader):
                def exec_module(self, module: types.ModuleType) -> None:
                    super().exec_module(module)
                    if adapt:
                        adapt(module)

            spec.loader = Loader(name, str(spec.origin))
        return spec


def ipython_shell() -> Any:
    try:
        return importlib.import_module("IPython").get_ipython()
    except ImportError:
        return None


def parse(code: str, name: str) -> Any:
    """Only what is no Python is read as IPython's, so a cell means the same in any image."""
    flags = ast.PyCF_ONLY_AST | ALLOW_AWAIT
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    if "get_ipython" in code:
        ipython_shell()
    try:
        return compile(code, name, "exec", flags)
    except SyntaxError as error:
        shell = ipython_shell()
        if not shell:
            if (error.text or "").lstrip()[:1] in ("!", "%"):
                error.msg += ": ! and % need IPython, which this image lacks"
            raise
    return compile(shell.transform_cell(code), name, "exec", flags)


def evaluate(tree: Any, name: str, mode: str) -> Any:
    code = compile(tree, name, mode, ALLOW_AWAIT)
    value = eval(code, vars(main))
    if not code.co_flags & IS_COROUTINE:
        return value
    if not loops:
        loops.append(importlib.import_module("asyncio").new_event_loop())
    task = loops[0].create_task(value)
    try:
        return loops[0].run_until_complete(task)
    finally:
        # After an interrupt, its `finally` blocks would otherwise run in some later cell.
        if task.cancel():
            loops[0].run_until_complete(sys.modules["asyncio"].wait([task]))


def execute(code: str, name: str) -> None:
    tree = parse(code, name)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    if tree.body:
        evaluate(tree, name, "exec")
    value = last and evaluate(ast.Expression(last.value), name, "eval")
    if value is not None and not code.rstrip().endswith(";"):
        setattr(builtins, "_", value)
        show_value(value, is_main=True)
    show_figures()


def short_stack(frames: List[Any]) -> Iterator[Any]:
    """The frames of the user's own code, and the last few of the libraries that it called."""
    frames = [frame for frame in frames
              if frame.filename != __file__ and "/IPython/" not in frame.filename
              and not frame.filename.startswith(("<frozen importlib", "<decorator-gen"))]
    for index, frame in enumerate(frames):
        is_own = frame.filename.startswith((CELL, "/workspace/"))
        if is_own or index >= len(frames) - LIBRARY_FRAMES:
            yield frame


def describe(error: BaseException) -> Dict[str, str]:
    summary = link = traceback.TracebackException.from_exception(error)
    while link:
        link.stack[:] = short_stack(link.stack)
        link = link.__cause__ or link.__context__
    half = ERROR_CHARACTERS_MAX // 2
    described = {"name": type(error).__name__, "value": str(summary),
                 "traceback": "".join(summary.format())}
    return {key: text if len(text) <= 2 * half else f"{text[:half]}\n...\n{text[-half:]}"
            for key, text in described.items()}


def run(code: str, name: str) -> int:
    importlib.invalidate_caches()  # Other calls may have written or installed modules.
    try:
        try:
            control.running = True
            execute(code, name)
        finally:
            control.running = False
    except SystemExit:
        if os.getpid() == control.pid:
            control.answer(None)
        raise
    except BaseException as error:
        control.running = False  # An interrupt may have come just before it was cleared.
        control.report("error", describe(error))
        # A figure that was left half drawn would turn up under the next cell's.
        getattr(sys.modules.get("matplotlib.pyplot"), "close", id)("all")
        return 1
    return 0


def flush() -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except Exception:
            pass  # The code closed or replaced it.


def fit_search_path() -> None:
    """Imports follow the working directory, and find what pip installs for the user later on."""
    sys.path[1] = ""
    user_site = site.getusersitepackages()
    if site.ENABLE_USER_SITE and user_site not in sys.path:
        ends = ("site-packages", "dist-packages")
        places = [index for index, entry in enumerate(sys.path) if entry.endswith(ends)]
        sys.path.insert(min(places, default=len(sys.path)), user_site)


def serve() -> None:
    fit_search_path()
    sys.argv = [""]
    adaptations: Dict[str, Callable[[Any], None]] = {
        "matplotlib.pyplot": adapt_pyplot, "pandas": adapt_pandas, "IPython": adapt_ipython}
    sys.meta_path.insert(0, Adapter(adaptations))
    for name in adaptations.keys() & sys.modules.keys():  # imported while it waited in the pool
        adaptations[name](sys.modules[name])
    setattr(builtins, "display", display)
    signal.signal(signal.SIGINT, control.interrupt)
    for number in range(1, sys.maxsize):
        status = run(control.next_cell(), f"{CELL}{number}>")
        flush()
        control.answer(status)


control = Control()
loops: List[Any] = []  # the one that runs cells with a top-level await, once there is such a cell
main = sys.modules["__main__"] = types.ModuleType("__main__")
serve()
