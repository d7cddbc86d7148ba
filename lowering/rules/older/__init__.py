"""Operations that few networks but CNTK's older ones use. All are composed of the primitives that the others need."""
