import pytest

from tests.board.serving import Board


@pytest.fixture
def board():
    board = Board()
    board.start()
    yield board
    board.stop()
