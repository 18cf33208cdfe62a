"""What a service's command, script and variables show about its use of GPUs."""

import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.cluster.swarms import node, swarm
from tests.stack.stacks import app, check, codes, load, reserves, stack_of

ONE = reserves(1)
CUDA, SLOT = "CUDA_VISIBLE_DEVICES", "{{ .Task.Slot }}"
VLLM, TGI = "vllm/vllm-openai:v0.11.0", "huggingface/text-generation-inference:2.4.0"


def runs(command, image="plain", **variables):
    return {"image": image, "command": command, "environment": variables}


def script(text, **variables):
    """The text is as the shell gets it."""
    return runs(["bash", "-ec", text.replace("$", "$$")], **variables)


# Each service, and the GPUs that one task of it needs.
NEEDS = [
    (runs("--model m --tensor-parallel-size 2", VLLM), 2),
    (runs(["--model", "m", "--tensor_parallel_size=4"], VLLM), 4),
    (runs("m -tp 2 -pp 2 -dp 2", VLLM), 8),
    (runs("--tensor-parallel-size 8 --tensor-parallel-size ${TP:-2}", VLLM), 2),
    (runs("vllm serve m -tp 2 -dp 8 --data-parallel-size-local 2"), 4),
    (runs("vllm serve m -tp 2 -dp 8 --data-parallel-rank 3"), 2),
    (runs("vllm serve m -tp 4 -pp 2 --nnodes 2 --node-rank 0"), 4),
    (runs("vllm serve m -tp 2 --distributed-executor-backend mp"), 2),
    (runs("python3 -m sglang.launch_server --model-path m --tp 2 --dp-size 2"), 4),
    (runs("python3 -m sglang.launch_server --tp-size 4 --dp 4 --enable-dp-attention"), 4),
    (runs("lmdeploy serve api_server m --tp 2"), 2),
    (runs("trtllm-serve m --tp_size 2 --pp_size 2"), 4),
    (runs("--num-shard=2", TGI), 2),
    (runs("--sharded true", TGI), 2),
    (runs([], TGI, NUM_SHARD=4), 4),
    (runs("--num-shard 2", TGI, NUM_SHARD=4), 2),
    (runs([], NIM_TENSOR_PARALLEL_SIZE=2, NIM_PIPELINE_PARALLEL_SIZE=2), 4),
    (runs([], TENSOR_PARALLEL_SIZE=2), 2),
    (runs([], NUM_GPUS=2), 2),
    (runs("torchrun --nproc_per_node=2 train.py"), 2),
    (runs("torchrun --nnodes 4 --nproc-per-node 2 train.py --tensor-parallel-size 8"), 2),
    (runs("python -m torch.distributed.launch --nproc_per_node 3 train.py"), 3),
    (runs("torchrun train.py", PET_NPROC_PER_NODE=2), 2),
    (runs("accelerate launch --num_processes 8 --num_machines 2 train.py"), 4),
    (runs("accelerate launch --multi_gpu train.py"), 2),
    (runs("deepspeed --num_nodes 2 --num_gpus=4 train.py"), 4),
    (runs("deepspeed --include localhost:0,1,2 train.py"), 3),
    (runs("-m m.gguf --tensor-split 3,1,0"), 2),
    (runs([], LLAMA_ARG_TENSOR_SPLIT="1,1,1"), 3),
    (runs("ray start --address head:6379 --num-gpus 2 --block"), 2),
    (runs("python train.py --gpus 0,1"), 2),
    (runs("python serve.py --device cuda:1"), 2),
    ({"entrypoint": "torchrun --nproc_per_node", "command": ["2", "train.py"]}, 2),
    ({"entrypoint": ["/bin/sh", "-c"], "command": ["cd /app && vllm serve m \\\n -tp 2"]}, 2),
    ({"entrypoint": ["sh", "-c", 'exec vllm serve "$$@"', "--"], "command": "m -tp 2"}, 2),
    (runs("tini -- bash -o pipefail -c 'vllm serve m -tp 2 2>&1 | tee log'"), 2),
    (script('pip install -q x; torchrun --nproc_per_node "$N" t.py', N=2), 2),
    (script("n=${N:-3}\nexec vllm serve m -tp=$n"), 3),
    (script("vllm serve m $EXTRA", EXTRA="--port 80 -tp 2"), 2),
]
FITS_ONE = [
    runs("--model m -tp 1", VLLM, TENSOR_PARALLEL_SIZE=2, NUM_GPUS=2),
    runs("m -tp 2 --distributed-executor-backend ray", VLLM),
    runs("m -tp 2", VLLM, RAY_ADDRESS="head:6379"),
    runs("m -tp 2 --nnodes 2", VLLM),
    runs("m -tp 2 -dp 2 -dpl 0", VLLM),
    runs("m -dp 4 --data-parallel-backend ray", VLLM),
    runs("m --max-num-seqs 8 --gpu-memory-utilization 0.9", VLLM),
    runs("python -m sglang.launch_server --tp 2 --dist-init-addr head:5000"),
    runs("torchrun --nnodes 2 --nproc_per_node 1 t.py --num-gpus 2 --tp-size 2"),
    *(runs(f"torchrun --nproc_per_node {each} t.py") for each in ("gpu", "auto")),
    runs("torchrun --nproc_per_node 4 t.py --backend gloo"),
    runs("accelerate launch --num_processes 2 --num_machines 2 --multi_gpu t.py"),
    runs("accelerate launch --config_file a.yaml --num_processes 2 --machine_rank 1 t.py"),
    runs("accelerate launch --cpu --num_processes 4 t.py"),
    runs("deepspeed --include a:0@b:0 t.py"),
    runs("mpirun -np 2 -H a,b python run.py --tp_size 2"),
    runs("python embed.py --num-shard 8 --num_processes 8 --dp 4 -pp 512 -ts 1,2", NUM_SHARD=8),
    runs("-m m.gguf -ts 1,1 --rpc other:50052"),
    runs("-m m.gguf -ts 1,0 --main-gpu 0 -ngl 99"),
    runs("docker run --gpus 2 trainer"),
    script("join.sh leader --ray_cluster_size=2; vllm serve m -pp 2"),
    script("ray start --head; vllm serve m -tp 2"),
    script("vllm serve m -tp 2 --nnodes $NODES"),
    script("torchrun --nproc_per_node $(nvidia-smi -L | wc -l) t.py"),
    script("# vllm serve m -tp 2\necho try -tp 2 --num-gpus 2; vllm serve m"),
    script("if two_gpus; then vllm serve m -tp 2; else vllm serve m; fi"),
    script("n=1; if two_gpus; then n=2; fi; vllm serve m -tp $n"),
    script("N=1; torchrun --nproc_per_node $N t.py", N=2),
    runs("python 'unclosed --num-gpus 2"),
]


@pytest.mark.parametrize(("keys", "gpus"), NEEDS, ids=str)
def test_a_service_must_reserve_what_it_is_told_to_use(keys, gpus):
    assert codes(app(keys | reserves(gpus))) == []
    for reserved, code in ((reserves(gpus - 1), "needs-more-gpus"), ({}, "no-reservation")):
        (finding,) = check(app(keys | reserved)).findings
        assert (finding.code, yaml.safe_load(finding.lines)) == (code, reserves(gpus))


@pytest.mark.parametrize("keys", FITS_ONE, ids=str)
def test_work_that_may_fit_one_gpu_a_task_raises_nothing(keys):
    assert codes(app(keys | ONE)) == []


def test_the_advice_fits_a_lease_and_the_largest_node():
    (leased,) = check(app(runs("m -tp 2", VLLM, GPU_LEASE=1))).findings
    assert (leased.fix, leased.lines) == ("Change `-tp` to fit 1 GPU, or set GPU_LEASE to 2.", "")
    (large,) = check(app(runs("m -tp 4", VLLM) | ONE), swarm=swarm(node("a", 2))).findings
    assert (large.fix.endswith("No node has more than 2."), large.lines) == (True, "")


def test_a_later_command_replaces_an_earlier_one():
    assert codes(app(ONE, command="vllm serve m -tp 2"), app(command="vllm serve m")) == []
    assert codes(app(ONE, command="vllm serve m -tp 2"), app(command=[])) == ["needs-more-gpus"]


GPU_NODES = {"deploy": {"placement": {"constraints": ["node.labels.gpu == true"]}}}
WANTS_A_GPU = [
    *(runs([], **{name: "cuda"}) for name in ("DEVICE", "WHISPER__INFERENCE_DEVICE")),
    runs([], USE_GPU="true"),
    runs([], DEVICE="cpu", RERANK_DEVICE="cuda:0"),
    *(runs(f"run {each}") for each in ("--device=cuda", "--use_cuda", "-ngl 99", "--num-gpus 1")),
    runs("ffmpeg -i a -c:v h264_nvenc b"),
    runs("torchrun --nproc-per-node gpu t.py"),
    runs("vllm serve m"),
    runs("serve --tensor-parallel-size 1"),
    script(f"{CUDA}=0 python t.py"),
    *({"image": each} for each in (TGI, "lmsysorg/sglang", "text-embeddings-inference:1.5")),
    {"image": TGI, "deploy": {"mode": "global"}},
    {"image": "ollama/ollama", **GPU_NODES},
]
WANTS_NONE = [
    *(runs([], DEVICE=each) for each in ("cpu", "auto", "/dev/ttyUSB0", "barracuda")),
    runs([], USE_GPU="false", NUM_GPUS=0, GPU_URL="http://gpu:80", CUDA_VERSION="12.4"),
    runs([], DEVICE="cuda", NVIDIA_VISIBLE_DEVICES="void"),
    *(runs(f"run {each}") for each in ("-ngl 0", "--use-gpu false", "--no-cuda", "--gpu -1")),
    runs("torchrun --nproc_per_node 1 t.py"),
    runs("torchrun --nproc_per_node 4 t.py --device cpu"),
    runs("ray start --head --num-gpus=0"),
    runs("--device cpu -tp 2", VLLM),
    runs("vllm bench serve --host llm", VLLM),
    runs("python3 -m sglang_router.launch_router", "lmsysorg/sglang"),
    *(runs("--num-shard 2", f"{TGI}-{each}") for each in ("rocm", "intel-cpu", "gaudi")),
    script(f"{CUDA}= python t.py") | {"image": "cuda"},
    runs([], USE_GPU="true") | {"volumes": ["/run/docker.sock:/run/docker.sock"]},
    {"image": "ollama/ollama"},
    {"image": "vllm-router", **GPU_NODES},
]


@pytest.mark.parametrize("keys", WANTS_A_GPU, ids=str)
def test_each_sign_of_gpu_work_calls_for_a_reservation(keys):
    assert (codes(app(keys)), codes(app(keys | ONE))) == (["no-reservation"], [])


@pytest.mark.parametrize("keys", WANTS_NONE, ids=str)
def test_what_only_looks_like_gpu_work_raises_nothing(keys):
    assert codes(app(keys)) == []


def test_a_variable_that_unlike_services_share_speaks_for_none_of_them():
    options = {"env_files": {"all.env": "DEVICE=cuda\nTENSOR_PARALLEL_SIZE=2\n"}}
    shared = {"env_file": "all.env"}
    unlike = stack_of(llm=shared | reserves(2), db=shared | {"image": "postgres"})
    assert codes(unlike, **options) == []
    assert codes(stack_of(a=shared, b=shared), **options) == ["no-reservation"] * 2


def test_a_shared_variable_still_shows_that_a_job_spans_nodes():
    shared = {"env_file": "ray.env"} | ONE
    text = stack_of(head=shared | runs("vllm serve m -tp 2"), worker=shared | runs("join.sh"))
    assert codes(text, env_files={"ray.env": "RAY_ADDRESS=head:6379"}) == []


BY_SLOT = [
    *(
        script(text, N=SLOT)
        for text in (
            f"export {CUDA}=$N; python t.py",
            f"{CUDA}=$((N - 1)) python t.py &\nwait",
            f'exec env {CUDA}="$(expr "$N" % 2)" python t.py',
            f"a=`expr $N - 1`; b=${{a}}; export {CUDA}=$b && python t.py",
            f"cards=(0 1); {CUDA}=${{cards[$N]}} python t.py",
            f"let i=N-1; {CUDA}=$i python t.py",
            f"case $N in 1) export {CUDA}=0;; *) export {CUDA}=1;; esac; python t.py",
            f"sh -c '{CUDA}=$N python t.py'",
            "python t.py --gpu $N",
            "python t.py --device=cuda:$((N-1))",
        )
    ),
    script(f"{CUDA}=$GPU_ID python t.py", GPU_ID=SLOT),
    script(f"{CUDA}=$(echo $T | cut -d. -f2) python t.py", T="{{.Task.Name}}"),
    script(f"{CUDA}=${{HOSTNAME##*-}} python t.py") | {"hostname": "w-{{.Task.Slot}}"},
    runs([], N=SLOT, **{CUDA: "$${N}"}),
    runs([], DEVICE="cuda:{{.Task.Slot}}"),
]
NOT_BY_SLOT = [
    f"RANK=$((N - 1)) {CUDA}=0 python t.py --port 80$N",
    "torchrun --node_rank $((N-1)) --nproc_per_node 1 t.py",
    f"i=$N; i=0; export {CUDA}=$i; python t.py",
    f"# export {CUDA}=$N\npython t.py",
    f'echo "slot $N has {CUDA}=${CUDA}"; python t.py',
    f"export {CUDA}=$NAME; python t.py",
    f"if [ $N = 1 ]; then migrate; fi; export {CUDA}=0; python t.py",
    f"{CUDA}= python prepare.py $N && python t.py",
]


@pytest.mark.parametrize("keys", BY_SLOT, ids=str)
def test_a_slot_that_picks_the_card_is_told_once(keys):
    assert codes(app(keys | ONE)) == ["slot-as-index"]
    assert codes(app(keys)) == ["no-reservation", "slot-as-index"]


@pytest.mark.parametrize("text", NOT_BY_SLOT)
def test_other_uses_of_the_slot_raise_nothing(text):
    assert codes(app(script(text, N=SLOT) | ONE)) == []


def test_a_script_can_hide_the_gpu_or_show_it_again():
    assert codes(app(script(f"{CUDA}=0 a & {CUDA}=1 b & wait") | ONE)) == ["cuda-hides-gpu"]
    # With one $, it is the deploy that fills the variable in, and with nothing.
    lost = runs(["sh", "-c", f"export {CUDA}=$N; python t.py"], N=SLOT)
    assert codes(app(lost | ONE)) == ["cuda-hides-gpu"]
    assert codes(app(script(f"unset {CUDA}; python t.py", **{CUDA: 3}) | ONE)) == []


@pytest.mark.parametrize(
    "text",
    [
        "show a 'b c' \"d $A\" e\\ f # g",
        'B=2; export C="$B$A"; show --x=$C ${D:-4} ${A:-5} ${EMPTY:-6}',
        "show $MANY \\\n  last 2>&1",
        "A=9 show $A; show $A && show a#b",
        'export B=7; bash -c "show $B"',
        "bash -c 'show $@' name a b",
        "{ show 1; }\n(show 2)",
    ],
)
def test_a_script_starts_what_bash_starts(text):
    variables = {"A": "1", "EMPTY": "", "MANY": "x y"}
    show = 'show() { printf "%s|" show "$@"; echo; }; export -f show\n'
    printed = subprocess.check_output(["/bin/bash", "-c", show + text], env=variables, text=True)
    (service,) = load(app(script(text, **variables))).services
    ours = ["".join(f"{word.text}|" for word in each.words) for each in service.launch.commands]
    assert ours == printed.splitlines()


PIECES = [
    *"'\"\\`$(){};&|#=\n ",
    *("$(", "${", "sh -c ", "if ", "fi", "case ", "export ", "unset ", "env ", "A=", "$A", "$N"),
    *(f"{CUDA}=", "vllm ", " -tp ", " --gpus ", " --device cuda:", "2", "hunter2"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_script_crashes_the_check_or_is_quoted(text):
    report = check(app(script(text, N=SLOT, A="hunter2") | ONE))
    assert "hunter2" not in str(report)


def test_a_script_that_doubles_a_variable_without_end_is_cut_short():
    (service,) = load(app(script("A=$A$A;" * 500 + "run $A", A="x"))).services
    assert sum(len(value.text) for _, value in service.launch.assigned) < 20_000
