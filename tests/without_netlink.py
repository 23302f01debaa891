#!/usr/bin/env python3
"""Becomes the program that `PROGRAM` names, with no way to hear of new network interfaces.

Chromium drops its requests with ERR_NETWORK_CHANGED, even on loopback, whenever a test beside it
makes a Docker network. It has no switch for that, but it carries on if netlink is refused.
"""

import errno
import os
import socket
import struct
import sys
from ctypes import CDLL, c_void_p

ALLOW, ERRNO, EQUAL = 0x7FFF0000, 0x00050000, 4  # From seccomp.h.

seccomp = CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = c_void_p
rules = c_void_p(seccomp.seccomp_init(ALLOW))
call = seccomp.seccomp_syscall_resolve_name(b"socket")
is_netlink = struct.pack("IIQQ", 0, EQUAL, socket.AF_NETLINK, 0)
assert seccomp.seccomp_rule_add_array(rules, ERRNO | errno.EAFNOSUPPORT, call, 1, is_netlink) == 0
assert seccomp.seccomp_load(rules) == 0
os.execv(os.environ["PROGRAM"], [os.environ["PROGRAM"], *sys.argv[1:]])
