"""Makes a node of our own stack deaf: it runs and sends as before, and no datagram reaches it."""

import ctypes
import os
import socket

import psutil

PIDFD_GETFD = 438


def deafen(pid):
    """A UDP socket that is connected to itself takes datagrams from nobody else."""
    process = os.pidfd_open(pid)
    try:
        for listening in psutil.Process(pid).net_connections("udp4"):
            if listening.laddr and listening.laddr.port < 32768:  # DDS sends from higher ones
                with socket.socket(fileno=_borrow(process, listening.fd)) as borrowed:
                    borrowed.connect(("127.0.0.1", listening.laddr.port))
    finally:
        os.close(process)


def _borrow(process, file):
    if (ours := ctypes.CDLL(None, use_errno=True).syscall(PIDFD_GETFD, process, file, 0)) < 0:
        raise OSError(ctypes.get_errno(), "cannot reach the node's sockets")
    return ours
