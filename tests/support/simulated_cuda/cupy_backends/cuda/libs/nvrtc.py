"""The kernels are already in the simulated GPU's library, so a program's code is only its text."""


def getSupportedArchs():
    return (80, 90)


def createProgram(source, name, headers, header_names):
    return source


def compileProgram(program, options):
    pass


def getCUBIN(program):
    return program.encode()
