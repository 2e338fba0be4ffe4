"""Finds a reading to prove."""

from pqcity_server.config.selection import Selection
from pqcity_server.evidence import choice


def find_reading(folder, node, observation):
    return choice.find_reading(folder, Selection(node=(node,)), observation)
