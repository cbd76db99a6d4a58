"""Every row, in the order of the manual's tables."""

from . import (artifacts, egress, export, files, idle, interpreter, layers, listings, output,
               project, round_trip, snapshots, start, tenants)

TABLE = [start.WARM, start.USED, interpreter.FIRST_PANDAS, start.COLD, start.ROOT,
         round_trip.COMMAND, round_trip.DOOR, output.ATTACHED,
         interpreter.CELL, interpreter.PANDAS, files.MANY, files.LARGE, files.OPEN,
         project.PROJECT, project.STATUS, project.NPM, project.UPLOAD,
         egress.DOWNLOAD, egress.TUNNELS, export.EXPORT, idle.IDLE, start.BURST,
         round_trip.NEIGHBOUR, tenants.GREEDY, snapshots.FORK, snapshots.KEEP, layers.LAYERS]
GROWTH = [files.MORE_UNTOUCHED, files.MORE_CHANGED, output.MORE_OUTPUT, output.MORE_STREAMED,
          idle.MORE_SANDBOXES, egress.MORE_TUNNELS, artifacts.MORE_ARTIFACTS, listings.MORE_ROWS]
