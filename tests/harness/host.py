"""Running the command line on a host that a test has altered, in a mount namespace of its own."""

import re
import subprocess

from .build import GLOVEBOX

# Opens the program first, since the other user may not be able to reach the checkout.
AS_NOBODY = ["sh", "-c", 'exec 9<"$0" setpriv --reuid=65534 --regid=65534 --clear-groups '
             '/proc/self/fd/9 "$@"']


def altered(script):
    """A prefix that runs `script` and then the rest. Nothing it mounts is seen outside."""
    return ["unshare", "--mount", "--propagation=private", "sh", "-ec", f'{script}\nexec "$@"', "-"]


def hiding(*programs):
    return altered("\n".join(
        f'for path in /usr/local/*bin/{name} /usr/*bin/{name}; do\n'
        '[ ! -e "$path" ] || mount --bind /dev/null "$path"; done' for name in programs))


def glovebox(*arguments, prefix=()):
    return subprocess.run([*prefix, GLOVEBOX, *arguments], capture_output=True, text=True,
                          stdin=subprocess.DEVNULL, timeout=300)


def verbs():
    """Each command with its options, as the program's own help has them."""
    names = re.findall(r"^  ([a-z]+(?: [a-z]+)?) +[A-Z]", glovebox("--help").stdout, re.M)
    assert {"run", "serve", "ps", "cancel", "drain", "config check", "image build"} <= set(names)
    return {name: set(re.findall(r"^  .{4}(--\S+)", glovebox(*name.split(), "--help").stdout, re.M))
            for name in names}
