"""Models whose weights are loaded in this process."""

import logging

# When it is imported, bitsandbytes may warn that it cannot download a CPU kernel, and advise trust_remote_code. fctrain
# does not use that kernel.
logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(lambda record: "gemm_4bit_forward" not in str(record.msg))
