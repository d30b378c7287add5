"""The default policy. It learns the mix of requests, and puts each pod where it takes least from those to come.

Its cost is a weighted sum of five terms, each in GPUs:

- `remainders`: the worth that the pod takes from its cards' gaps;
- `stranding`: the GPU that it leaves without CPU or memory to go with it;
- `supply`: the room that it takes from kinds of pod which have few places to go;
- `balance`: the part of its cards that it closes to a pod which wants memory and compute alike. Prices put no worth on
  whichever of the two the mix has to spare, so without this a later mix would find it stranded;
- `tightness`: best fit, as far as the others are in doubt. They suppose that the mix is known, and that no pod leaves.

`./dev bench packing --without TERM` shows what each of them earns.
"""
