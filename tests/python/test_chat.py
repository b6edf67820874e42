"""`tileweave chat`, on a tiny model of random weights."""

import os
import re
import signal
import subprocess
import sys
import threading

import pytest

from commands import TILEWEAVE, run

MAKE = """
import sys, tokenizers, torch, transformers
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(50)}, "0"))
words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
template = "{% for m in messages %}{{ '1' if m.role == 'user' }} {{ m.content }} 2 {% endfor %}"
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)
torch.manual_seed(0)
for name, context in (("short", 30), ("endless", 1 << 20)):
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=64, intermediate_size=96, num_hidden_layers=2, eos_token_id=None,
        num_attention_heads=4, max_position_embeddings=context, initializer_range=0.2,
    )
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(f"{sys.argv[1]}/{name}")
    tokenizer.save_pretrained(f"{sys.argv[1]}/{name}")
    if name == "short":
        print(tokenizer.decode(model.generate(torch.tensor([[1, 7, 8, 2]]), max_length=30)[0, 4:]))
"""
ENVIRONMENT = os.environ | {"HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Their folder, and what the short one answers to "7 8"."""
    folder = tmp_path_factory.mktemp("models")
    return folder, run(sys.executable, "-c", MAKE, folder).stdout


def test_it_answers_as_transformers_does_until_the_context_is_full(models):
    folder, expected = models
    done = subprocess.run(
        [TILEWEAVE, "chat", folder / "short"],
        input=f"{'3 ' * 40}\n\n7 8\n7 8\n",
        capture_output=True,
        text=True,
        env=ENVIRONMENT,
        check=True,
    )
    assert done.stdout == 2 * expected
    assert done.stderr.count("1 earlier turns forgotten") == 1
    assert "[the prompt has 42 tokens, and the model's context has 30" in done.stderr
    assert re.search(r"4 tokens read in .* 26 written at .* the context is full]", done.stderr)
    assert "eagerly" not in done.stderr


def test_ctrl_c_ends_an_answer_and_the_chat_goes_on(models):
    command = [TILEWEAVE, "chat", models[0] / "endless", "--ranks=3", "--weight-format=q8_0"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command,
        **pipes,
        env=ENVIRONMENT | {"TQDM_DISABLE": "1"},
        # A shell's background job inherits it as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as chat:
        watchdog = threading.Timer(200, chat.kill)
        watchdog.start()
        try:
            for text, read in ((b"7 8\n", 4), (b"9\n", 5)):  # The second reads only what is new.
                chat.stdin.write(text)
                chat.stdin.flush()
                assert chat.stdout.read(20)
                chat.send_signal(signal.SIGINT)
                assert chat.stdout.readline().endswith(b"\n")
                assert chat.stderr.readline().startswith(b"[%d tokens read" % read)
            chat.stdin.close()
            assert chat.wait(30) == 0
        finally:
            watchdog.cancel()
            chat.kill()


@pytest.mark.slow
def test_what_cannot_be_loaded_is_named_once(tmp_path):
    command = [TILEWEAVE, "chat", tmp_path / "absent.gguf", "--ranks=2", "--prompt=7"]
    assert run(*command, status=1).stderr.count("there is no file") == 1
    assert "MODEL is required" in run(TILEWEAVE, "chat", status=2).stderr
