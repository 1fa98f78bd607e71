"""SIMULATED_CUDA_TROUBLE is `UUID CALL HOW`: that GPU answers that call with hang, crash or a code.

With SIMULATED_CUDA_LOCKS, a folder, each GPU takes one process at a time, as in exclusive-process mode.
"""

import ctypes
import fcntl
import os
import signal
import time

LIBRARY = ctypes.CDLL(os.environ["SIMULATED_CUDA"])
CLOCK = ctypes.c_double.in_dll(LIBRARY, "clock_seconds")
VISIBLE = os.environ["CUDA_VISIBLE_DEVICES"].split(",")


class Runtime:
    class CUDARuntimeError(RuntimeError):
        def __init__(self, status):
            super().__init__(f"CUDA error {status}")
            self.status = status

    def __init__(self):
        self.current, self.owners, self.buffers, self.locks = 0, {}, {}, {}

    def misbehave(self, call):
        uuid, troubled, how = os.environ.get("SIMULATED_CUDA_TROUBLE", "- - -").split()
        if uuid in ("all", VISIBLE[self.current]) and troubled == call:
            if how == "hang":
                time.sleep(300)
            if how == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            raise self.CUDARuntimeError(int(how))

    def setDevice(self, number):
        self.current = number
        if (folder := os.environ.get("SIMULATED_CUDA_LOCKS")) and number not in self.locks:
            self.locks[number] = os.open(f"{folder}/{VISIBLE[number]}", os.O_CREAT)
            try:
                fcntl.flock(self.locks[number], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self.CUDARuntimeError(46) from None

    def getDeviceProperties(self, number):
        sizes = {"totalGlobalMem": 1 << 20, "l2CacheSize": 1 << 16, "sharedMemPerBlockOptin": 1 << 12}
        return {"major": 9, "minor": 0, "multiProcessorCount": 4, **sizes}

    def runtimeGetVersion(self):
        return 13000

    def memGetInfo(self):
        return int(8.1 * 2**20), 0

    def malloc(self, size):
        self.misbehave("malloc")
        return self.hostAlloc(size, 0, self.current)

    def hostAlloc(self, size, flags, owner="host"):
        pointer = ctypes.addressof(buffer := ctypes.create_string_buffer(size))
        self.buffers[pointer], self.owners[pointer] = buffer, owner
        return pointer

    def free(self, pointer):
        if pointer:
            del self.buffers[pointer]

    def memcpy(self, target, source, size, kind):
        ctypes.memmove(target, source, size)

    def owner_of(self, address):
        (pointer,) = (at for at, buffer in self.buffers.items() if at <= address < at + len(buffer))
        return self.owners[pointer]

    def memcpyAsync(self, target, source, size, kind, stream):
        ends = {self.owner_of(target), self.owner_of(source)}
        CLOCK.value += size / (50e9 if "host" in ends else 1500e9 if len(ends) == 1 else 350e9)
        ctypes.memmove(target, source, size)

    def eventCreate(self):
        return [0.0]

    def eventRecord(self, event, stream):
        event[:] = [CLOCK.value]

    def eventQuery(self, event):
        """Not ready the first time, as just after work is queued."""
        event.append("asked")
        return 600 if len(event) == 2 else 0

    def eventElapsedTime(self, start, stop):
        return 1000 * (stop[0] - start[0])

    def deviceCanAccessPeer(self, one, other):
        return True

    def nothing(self, argument):
        pass

    memset, freeHost = staticmethod(ctypes.memset), free
    eventSynchronize = deviceEnablePeerAccess = deviceDisablePeerAccess = nothing


runtime = Runtime()
