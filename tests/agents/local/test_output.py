from fairhours.agents.local import output, uploads
from fairhours.agents.local.output import Output


def test_only_the_newest_output_stays_on_disk_and_offsets_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "SEGMENT_BYTES", 4)
    kept = Output(tmp_path)
    for word in (b"aaaa", b"bbbb", b"cccc", b"dd"):
        kept.append(word)
    assert kept.end() == 14
    assert kept.read(0, 100, final=True) == output.Piece(8, 6, "ccccdd")
    assert kept.read(11, 2, final=True) == output.Piece(11, 2, "cd")


def test_half_a_character_waits_for_its_other_half_until_the_run_ends(tmp_path):
    kept = Output(tmp_path)
    kept.append("aé".encode()[:2])
    assert kept.read(0, 100, final=False) == output.Piece(0, 1, "a")
    assert kept.read(0, 100, final=True) == output.Piece(0, 2, "a\ufffd")


def test_output_is_sent_once_across_chunks_and_restarts(machine, monkeypatch):
    monkeypatch.setattr(uploads, "CHUNK_BYTES", 5)
    machine.run(["printf", "naïve ☃☃☃ text"])
    machine.restart()
    assert machine.log() == "naïve ☃☃☃ text"


def test_of_a_flood_only_the_end_is_sent_and_the_log_says_so(machine, monkeypatch):
    monkeypatch.setattr(uploads, "BACKLOG_BYTES", 8)
    machine.service.away = True
    machine.run("head -c 2000000 /dev/zero; echo the end")
    machine.service.away = False
    assert machine.log() == "\n[fairhours] 2,000,000 bytes of output are left out here.\nthe end\n"
