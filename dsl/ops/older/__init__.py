"""Operations that few networks but CNTK's older ones use."""
