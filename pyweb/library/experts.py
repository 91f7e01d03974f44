"""Matrix products for a mixture of experts: each row is multiplied by its chosen experts.

All experts' matrices lie in one tensor [experts, N, K], as the model stores it. A product is a sum
over gathered and decoded weights, which the compiler fuses into one reduction. So only the chosen
matrices are read, and none is copied or widened in memory.

Everywhere, `chosen` is int32 [tokens, k], the rows `x` are float32 [tokens, k or 1, K], and a
product is float32 [tokens, k, N].
"""

from pyweb.ir import dtypes
from pyweb.ir import ops as f
from pyweb.ir import primitives as p
from pyweb.ir.tensor import OperandError, Tensor, apply


def of_chosen(table: Tensor, chosen: Tensor) -> Tensor:
    """Returns the chosen experts' entries of a table, as float32."""
    return f.gather(table, chosen, clamped=True).cast(dtypes.FLOAT32)


def product(x: Tensor, matrices: Tensor) -> Tensor:
    """Multiplies each row by its own matrix of [tokens, k, N, K]."""
    if x.shape[2] != matrices.shape[3]:
        raise OperandError(
            f"rows of {x.shape[2]} do not suit experts that take {matrices.shape[3]}"
        )
    return f.reduce("add", matrices * f.stored(x).unsqueeze(2), [3]).entry(3, 0)


def quantized_product(
    x: Tensor, chosen: Tensor, *, data: Tensor, scales: Tensor, zeros: Tensor | None, bits: int
) -> Tensor:
    """Multiplies by matrices of (code - zero) × scale.

    `data` is uint8 [experts, N, K × bits / 8], lowest bits first. `scales` and `zeros` are
    [experts, N, blocks]. Without zeros, they are half the range.
    """
    depth, blocks = x.shape[2], scales.shape[2]
    if data.shape[2] * 8 != depth * bits or data.shape[2] % blocks != 0:
        raise OperandError(f"rows of {depth} do not suit the experts {data} with scales {scales}")
    words, codes_a_word = _chosen_words(data, chosen, bits=bits, blocks=int(blocks))
    words_a_block = words.shape[3] // blocks
    words = words.reshape(*words.shape[:3], blocks, words_a_block)
    x = f.stored(x).reshape(*x.shape[:2], 1, blocks, words_a_block, codes_a_word)
    zero = 2 ** (bits - 1) if zeros is None else of_chosen(zeros, chosen).unsqueeze(4)

    def term(index: int) -> Tensor:
        code: Tensor = apply("shr", words, index * bits) & (2**bits - 1)
        return (code.cast(dtypes.FLOAT32) - zero) * x.entry(5, index)

    # Each trip of the reduction takes a whole word, so the word and its scale are loaded once.
    first, *others = map(term, range(codes_a_word))
    terms = sum(others, first) * of_chosen(scales, chosen).unsqueeze(4)
    return f.reduce("add", terms, [3, 4]).reshape(*words.shape[:3])


def _chosen_words(data: Tensor, chosen: Tensor, *, bits: int, blocks: int) -> tuple[Tensor, int]:
    """Returns the chosen rows in units that hold whole codes, and how many each unit holds."""
    experts, columns, length = data.shape
    if bits == 3:
        triples = f.gather(data.reshape(experts, columns, length // 3, 3), chosen, clamped=True)
        low, middle, high = (triples.entry(4, i).cast(dtypes.UINT32) for i in range(3))
        return low + middle * 2**8 + high * 2**16, 8
    # The 16 codes in a word of 2 bits are more than one dispatch's expression can hold.
    if bits == 2 or not data.is_constant or length % (4 * blocks) != 0:
        return f.gather(data, chosen, clamped=True), 8 // bits
    words = Tensor(p.Words(), [data], shape=(experts, columns, length // 4), dtype=dtypes.UINT32)
    return f.gather(words, chosen, clamped=True), 32 // bits
