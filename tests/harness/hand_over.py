"""Gives this process's streams, environment and folder to a fork of `warm_cli`, and waits for it.

It starts for every job, so it imports only what is built into Python.
"""

import _socket
import marshal
import posix

connection = _socket.socket(_socket.AF_UNIX)
with open(f"{__file__.rpartition('/')[0]}/address", "rb") as address:
    connection.connect(address.read())
streams = memoryview(bytearray(12)).cast("i")
streams[1], streams[2] = 1, 2
connection.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
connection.sendall(marshal.dumps((posix.environ, posix.getcwd())))
connection.recv(1)
posix._exit(1)
