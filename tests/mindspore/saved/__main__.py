from tests.mindspore.saved import EXTRAS, FOLDER, numbered, tensors


def main():
    import mindspore
    from mindspore.train import serialization

    def save(name, content, **options):
        mindspore.save_checkpoint(content, str(FOLDER / name), **options)
        (FOLDER / name).chmod(0o644)

    serialization.SLICE_SIZE = 1  # In KiB, so that a small tensor is split.
    save("plain.ckpt", tensors(mindspore), append_dict=dict(EXTRAS))
    save("crc.ckpt", tensors(mindspore), append_dict=dict(EXTRAS), crc_check=True)
    save("network.ckpt", numbered(mindspore))
    for cipher in ("AES-GCM", "AES-CBC", "SM4-CBC"):
        save(f"{cipher}.ckpt", mindspore.nn.Dense(1, 1), enc_key=bytes(16), enc_mode=cipher)


if __name__ == "__main__":
    main()
