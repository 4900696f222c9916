"""The library imports this in a program that does not, so that its findings can name lines of Python."""

from ringlab._front_end import front_end

front_end()
