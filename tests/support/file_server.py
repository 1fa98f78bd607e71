"""A real FUSE file system, empty, that stops answering while a file exists.

Usage: file_server.py MOUNT_POINT SILENCE_FILE. It keeps the requests that it has read, so those who wait
for them are in state D, as with a dead NFS server, and even SIGKILL does not end them.
"""

import ctypes
import errno
import os
import select
import struct
import sys

LOOKUP, FORGET, GETATTR, STATFS, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 17, 26, 36, 42
ANSWERS = {
    INIT: struct.pack("IIIIHHI", 7, 22, 0, 0, 0, 0, 4096),
    GETATTR: struct.pack("QII6Q10I", 0, 0, 0, 1, *[0] * 8, 0o40755, 2, *[0] * 5),
    STATFS: struct.pack("5Q10I", 1000, 900, 900, 1000, 900, 4096, 255, 4096, *[0] * 7),
}


def serve(mount_point, silence_file):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40755,user_id=0,group_id=0,allow_other"
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"server:/data", mount_point.encode(), b"fuse", 0, options.encode()):
        sys.exit(os.strerror(ctypes.get_errno()))
    print("mounted", flush=True)
    waiting = []
    while True:
        if select.select([device], [], [], 0.05)[0]:
            waiting.append(struct.unpack_from("IIQ", os.read(device, 1 << 20))[1:])
        while waiting and not os.path.exists(silence_file):
            operation, request = waiting.pop(0)
            if operation not in (FORGET, INTERRUPT, BATCH_FORGET):
                body = ANSWERS.get(operation, b"")
                error = 0 if body else -(errno.ENOENT if operation == LOOKUP else errno.ENOSYS)
                os.write(device, struct.pack("IiQ", 16 + len(body), error, request) + body)


if __name__ == "__main__":
    serve(*sys.argv[1:])
