"""The operators and methods of Variable: the one place where `core` reaches up to the ops."""


class Methods:
    __slots__ = ()
